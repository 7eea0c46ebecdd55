// Pairs of a word and its answer, as "word:answer" with a space after each. Model-labelled.
#pragma once

#include <string_view>

namespace drywood::bench {

constexpr std::string_view capitals =
    "France:Paris Germany:Berlin Italy:Rome Spain:Madrid Portugal:Lisbon Greece:Athens "
    "Austria:Vienna Poland:Warsaw Hungary:Budapest Romania:Bucharest Bulgaria:Sofia "
    "Serbia:Belgrade Croatia:Zagreb Slovenia:Ljubljana Slovakia:Bratislava Norway:Oslo "
    "Sweden:Stockholm Finland:Helsinki Denmark:Copenhagen Ireland:Dublin Belgium:Brussels "
    "Russia:Moscow Estonia:Tallinn Latvia:Riga Lithuania:Vilnius Belarus:Minsk Albania:Tirana "
    "Turkey:Ankara Egypt:Cairo Kenya:Nairobi Nigeria:Abuja Ghana:Accra Senegal:Dakar "
    "Morocco:Rabat Algeria:Algiers Tunisia:Tunis Libya:Tripoli Uganda:Kampala Zambia:Lusaka "
    "Zimbabwe:Harare Angola:Luanda Mali:Bamako Japan:Tokyo China:Beijing Thailand:Bangkok "
    "Vietnam:Hanoi Nepal:Kathmandu Pakistan:Islamabad Bangladesh:Dhaka Iran:Tehran Iraq:Baghdad "
    "Syria:Damascus Lebanon:Beirut Jordan:Amman Qatar:Doha Oman:Muscat Armenia:Yerevan "
    "Azerbaijan:Baku Uzbekistan:Tashkent Australia:Canberra Canada:Ottawa Cuba:Havana "
    "Jamaica:Kingston Peru:Lima Chile:Santiago Ecuador:Quito Venezuela:Caracas "
    "Uruguay:Montevideo ";

constexpr std::string_view opposites =
    "hot:cold big:small up:down left:right fast:slow early:late rich:poor wet:dry full:empty "
    "heavy:light strong:weak high:low young:old happy:sad good:bad black:white day:night "
    "north:south east:west inside:outside before:after first:last true:false yes:no win:lose "
    "buy:sell push:pull love:hate clean:dirty thick:thin wide:narrow deep:shallow long:short "
    "loud:quiet top:bottom above:below always:never more:less best:worst summer:winter "
    "male:female alive:dead cheap:expensive remember:forget import:export maximum:minimum "
    "positive:negative public:private sunrise:sunset tight:loose visible:invisible "
    "vertical:horizontal increase:decrease odd:even ";

constexpr std::string_view plurals =
    "child:children man:men woman:women foot:feet tooth:teeth goose:geese mouse:mice ox:oxen "
    "leaf:leaves knife:knives wife:wives wolf:wolves life:lives half:halves shelf:shelves "
    "thief:thieves loaf:loaves calf:calves city:cities baby:babies story:stories lady:ladies "
    "box:boxes church:churches dish:dishes potato:potatoes tomato:tomatoes hero:heroes "
    "sheep:sheep deer:deer crisis:crises thesis:theses analysis:analyses criterion:criteria "
    "phenomenon:phenomena nucleus:nuclei stimulus:stimuli bacterium:bacteria dog:dogs book:books "
    "table:tables key:keys roof:roofs piano:pianos glass:glasses quiz:quizzes louse:lice "
    "berry:berries watch:watches valley:valleys ";

constexpr std::string_view pasts =
    "go:went eat:ate see:saw run:ran take:took give:gave come:came make:made write:wrote "
    "speak:spoke drive:drove fly:flew swim:swam sing:sang drink:drank begin:began break:broke "
    "bring:brought buy:bought catch:caught choose:chose draw:drew fall:fell feel:felt "
    "fight:fought find:found forget:forgot freeze:froze grow:grew hide:hid hold:held keep:kept "
    "know:knew leave:left lose:lost meet:met pay:paid ride:rode rise:rose sell:sold send:sent "
    "shake:shook sit:sat sleep:slept stand:stood steal:stole teach:taught tell:told "
    "think:thought throw:threw wear:wore win:won walk:walked jump:jumped carry:carried "
    "stop:stopped ";

}  // namespace drywood::bench
